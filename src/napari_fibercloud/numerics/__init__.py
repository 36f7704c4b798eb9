"""Domain-independent array helpers, image filters, stream iterators, device selection and accuracy metrics."""
