"""One module a method. Each is listed in `howsure.repairs.registry`."""
