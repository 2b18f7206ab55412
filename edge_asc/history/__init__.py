"""The log of `listen --log`: its line format, its reader, totals and the timeline plot."""
