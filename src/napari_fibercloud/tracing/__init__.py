"""Tracing of fiber center lines and bond patches from edge points, and editing of the result."""
