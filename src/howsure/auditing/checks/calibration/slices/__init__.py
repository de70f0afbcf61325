"""The search for kinds of rows in which a forecast is wrong."""
