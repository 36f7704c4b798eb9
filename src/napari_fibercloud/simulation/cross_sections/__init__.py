"""Through-focus cross-sections of one straight fiber: the training data of the cross-section network."""
