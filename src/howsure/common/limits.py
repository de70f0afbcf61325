"""Sizes past which input is refused, set well above real use."""

MAX_COLUMNS = 50_000
MAX_CLASSES = 5_000
MAX_ABSENT_CLASSES = 30_000_000  # over all the long-form forecasts that are in memory at once
MAX_GROUPS = 100_000
MAX_MODELS = 100
MAX_UNPACKED_WORKBOOK_BYTES = 512 * 2**20
MAX_LINE_BYTES = 16 * 2**20
MAX_SHEET_CELLS = 30_000_000
MAX_REPAIR_BYTES = 256 * 2**20
MAX_DRAWN_VALUES = 200_000_000
MAX_QUANTILE_LEVELS = 2_000
MAX_REPLICATES = 1_000
MAX_RESULTS = 200_000
MAX_MATRIX_CLASSES = 500
MAX_PERIOD_VALUES = 100_000_000
MAX_BINS = 10_000
MAX_FEATURES = 1_000

# Squares and sums of larger values overflow; they are codes for "missing" in practice.
LARGEST = 1e100
