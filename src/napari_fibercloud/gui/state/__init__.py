"""Qt-free models of the GUI state. `viewer.ViewerState` is the root; each viewer has one."""
