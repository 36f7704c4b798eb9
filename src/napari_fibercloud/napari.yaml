name: napari-fibercloud
display_name: Fibercloud
categories: ["Image Processing", "Measurement", "IO"]
contributions:
  commands:
    - id: napari-fibercloud.reconstruct
      title: Reconstruct
      python_name: napari_fibercloud.gui.docks.reconstruct:ReconstructDock
    - id: napari-fibercloud.measure
      title: Measure
      python_name: napari_fibercloud.gui.docks.measure:MeasureDock
    - id: napari-fibercloud.review
      title: Review
      python_name: napari_fibercloud.gui.docks.review:ReviewDock
    - id: napari-fibercloud.batch
      title: Batch
      python_name: napari_fibercloud.gui.docks.batch:BatchDock
    - id: napari-fibercloud.flow
      title: Flow
      python_name: napari_fibercloud.gui.docks.flow:FlowDock
    - id: napari-fibercloud.annotate
      title: Annotate
      python_name: napari_fibercloud.gui.docks.annotate:AnnotateDock
    - id: napari-fibercloud.agreement
      title: Agreement
      python_name: napari_fibercloud.gui.docks.agreement:AgreementDock
    - id: napari-fibercloud.train
      title: Train
      python_name: napari_fibercloud.gui.docks.train:TrainDock
    - id: napari-fibercloud.read
      title: Open a stack or a cloud
      python_name: napari_fibercloud.gui.contributions:get_reader
    - id: napari-fibercloud.write
      title: Save a cloud
      python_name: napari_fibercloud.gui.contributions:write_points
    - id: napari-fibercloud.brightfield
      title: Simulate a web in brightfield
      python_name: napari_fibercloud.gui.contributions:create_brightfield_sample
    - id: napari-fibercloud.reflected
      title: Simulate a web in reflected light
      python_name: napari_fibercloud.gui.contributions:create_reflected_sample
    - id: napari-fibercloud.fluorescence
      title: Simulate a fluorescent web
      python_name: napari_fibercloud.gui.contributions:create_fluorescence_sample
    - id: napari-fibercloud.array
      title: Simulate a camera array
      python_name: napari_fibercloud.gui.contributions:create_array_sample
  widgets:
    - command: napari-fibercloud.reconstruct
      display_name: Reconstruct
      tabify: true
    - command: napari-fibercloud.measure
      display_name: Measure
      tabify: true
    - command: napari-fibercloud.review
      display_name: Review
      tabify: true
    - command: napari-fibercloud.batch
      display_name: Batch
      tabify: true
    - command: napari-fibercloud.flow
      display_name: Flow
      tabify: true
    - command: napari-fibercloud.annotate
      display_name: Annotate
      tabify: true
    - command: napari-fibercloud.agreement
      display_name: Agreement
      tabify: true
    - command: napari-fibercloud.train
      display_name: Train
      tabify: true
  readers:
    # Only what napari cannot open itself. The dock opens everything else.
    - command: napari-fibercloud.read
      filename_patterns: ["*.nd2", "*.lif", "*.czi", "*.dv", "*.r3d", "*.mrc", "*.ply", "*.vtu"]
  writers:
    - command: napari-fibercloud.write
      display_name: Point cloud
      layer_types: ["points"]
      filename_extensions: [".ply", ".csv", ".vtu"]
  sample_data:
    - command: napari-fibercloud.brightfield
      key: brightfield
      display_name: Simulated web, brightfield
    - command: napari-fibercloud.reflected
      key: reflected
      display_name: Simulated web, reflected light
    - command: napari-fibercloud.fluorescence
      key: fluorescence
      display_name: Simulated web, fluorescence
    - command: napari-fibercloud.array
      key: array
      display_name: Simulated camera array
