"""Classification of many recordings into text, tables, timelines and logs."""
