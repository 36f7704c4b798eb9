from .api import (
    add_to_dataset,
    agreement,
    all_in_focus,
    batch,
    batch_live,
    check_limits,
    dataset_info,
    evaluate,
    flow,
    flow_live,
    load,
    measure,
    measure_live,
    read,
    read_views,
    reconstruct,
    reconstruct_live,
    refocus,
    save,
    save_preset,
    simulate,
    simulate_views,
    train,
    train_ensemble,
)
from .core.cloud import PointCloud
from .core.diagnostics import Diagnostic, DiagnosticCode, Severity
from .core.errors import FibercloudError
from .core.fibers import Fibers
from .core.flow_result import FlowResult
from .core.geometry import Geometry, ViewGeometry
from .core.measurement import Measurement
from .core.stack import Stack
from .core.valid_area import ValidArea
from .core.views import ViewGrid
from .tracing.editing import delete_fibers, join_fibers, split_fiber

__all__ = [
    "Diagnostic",
    "DiagnosticCode",
    "FibercloudError",
    "Fibers",
    "FlowResult",
    "Geometry",
    "Measurement",
    "PointCloud",
    "Severity",
    "Stack",
    "ValidArea",
    "ViewGeometry",
    "ViewGrid",
    "add_to_dataset",
    "agreement",
    "all_in_focus",
    "batch",
    "batch_live",
    "check_limits",
    "dataset_info",
    "delete_fibers",
    "evaluate",
    "flow",
    "flow_live",
    "join_fibers",
    "load",
    "measure",
    "measure_live",
    "read",
    "read_views",
    "reconstruct",
    "reconstruct_live",
    "refocus",
    "save",
    "save_preset",
    "simulate",
    "simulate_views",
    "split_fiber",
    "train",
    "train_ensemble",
]
