"""Reports: their content, their plots and pictures, and their layout as HTML and PDF."""
