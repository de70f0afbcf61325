"""What every layer uses: wording of numbers, limits, safe files, progress and durations."""
