"""Runs shinestacker's depth-map stacking on a folder of slices: PEER_PYTHON peer.py FOLDER."""

import sys

from shinestacker import DepthMapStack, FocusStack, StackJob

job = StackJob("job", sys.argv[1], input_path="slices")
job.add_action(FocusStack("stacked", DepthMapStack()))
job.run()
