"""Validate what comes from outside: arrays, netCDF attributes and saved JSON."""
