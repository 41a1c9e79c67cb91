"""The memory that torch had reserved at the failure, and could not use."""

from nbmem.diagnose.facts.scene import Scene
from nbmem.probes.torch_settings import allocator_settings


def measure_cache_gaps(scene: Scene) -> int:
    """Zero unless they add up to the request, and lie in segments of fixed size."""
    if not scene.place.startswith("cuda") or not 0 < scene.requested <= (gaps := _unused_at_failure(scene)):
        return 0
    return 0 if allocator_settings().get("expandable_segments") == "True" else gaps


def _unused_at_failure(scene: Scene) -> int:
    if scene.failure.stated:
        return scene.failure.stated.cache
    # torch 2.3 cuts its message short of the figures. The cache has since gained what the error freed as it rose, so
    # only the part that even the cell's peak left unused is sure.
    use = next((use for use in scene.profile.devices if use.name == scene.place and use.exact), None)
    if scene.failure.library != "torch" or use is None or scene.device is None:
        return 0
    return (scene.device.reserved or 0) - use.peak
