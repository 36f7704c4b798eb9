"""A child process that edits an annotation, for tests of concurrent writes."""

import multiprocessing
from contextlib import suppress

from napari_fibercloud.io.dataset import Annotation, Dataset

# A fork server imports the package once for all painters. Windows has none.
PROCESS_CONTEXT = multiprocessing.get_context(
    "forkserver" if "forkserver" in multiprocessing.get_all_start_methods() else "spawn"
)
multiprocessing.set_forkserver_preload([Dataset.__module__, "pytest"])


def paint_pixels(dataset_directory, observer_key, pixel_indices, sender):
    dataset = Dataset(dataset_directory)
    item = dataset.items[0]
    annotation = dataset.read_annotation(item, observer_key)
    for pixel_index in pixel_indices:
        edges = annotation.edges.copy()
        edges.flat[pixel_index] = True
        edited = Annotation(annotation.metadata, edges, annotation.reviewed)
        annotation = dataset.save_edit(item, observer_key, annotation, edited)
        sender.send(pixel_index)


class Painter:
    """Saves one edge pixel at a time, and sends its index to the parent after each save."""

    def __init__(self, dataset_directory, observer_key, pixel_indices):
        self._receiver, sender = PROCESS_CONTEXT.Pipe(duplex=False)
        arguments = (dataset_directory, observer_key, pixel_indices, sender)
        self.process = PROCESS_CONTEXT.Process(target=paint_pixels, args=arguments)
        with sender:
            self.process.start()

    def iter_saved_pixels(self):
        """Yield the index of each saved pixel until the process has exited."""
        with self._receiver, suppress(EOFError):
            while True:
                yield self._receiver.recv()
        self.process.join()
