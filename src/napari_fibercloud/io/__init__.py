"""File formats.

- A microscope or image format is a reader in `images`; see that package's docstring.
- A point cloud format is an entry of `clouds.CLOUD_FORMATS`.
- Any other stored file has its own module here, with a format version, and a record type in `core.schemas`. It is
  written inside `atomic.write_atomically` and read inside `read_errors.translate_read_errors`.
"""
