"""Results become blocks, and each medium writes blocks. Nothing here computes a statistic."""
