"""General-purpose widgets: layout helpers, settings forms, pickers and tables."""
