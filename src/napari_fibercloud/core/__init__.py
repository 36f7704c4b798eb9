"""Value types, settings, errors, diagnostics and the job protocol. Every other package imports from here."""
