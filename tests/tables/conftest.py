from tests.tables.samples import either_way, save

__all__ = ["either_way", "save"]
