"""Results become blocks, and each medium writes blocks. Nothing here computes a statistic.

Each verb has a folder, in which `answer` words the verdict, `tables` lays out the figures, `full`
puts them all in order, `short` chooses those that fit one screen, and `charts` picks the plots.
"""
