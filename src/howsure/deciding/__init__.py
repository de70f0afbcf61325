"""Rules that say where to act: under a promise (`promises`), or at the least cost (`costs`).

Both cut the rows into `strata`, and are applied by `apply`.
"""
