"""The feed that TensorFlow's `Session.run` was converting when it failed."""

from typing import NamedTuple

from nbmem.diagnose.facts.frames import Frame
from nbmem.diagnose.facts.scene import Scene
from nbmem.records import Value


class Feed(NamedTuple):
    frame: Frame  # TensorFlow's own, in which the data is `subfeed_val` and all the feeds are `feed_dict`
    placeholder: str  # the user's names
    name: str
    data: Value


def failing_feed(scene: Scene) -> Feed | None:
    for frame in scene.frames:
        if frame.module == "tensorflow.python.client.session" and "subfeed_val" in frame.text:
            key, data = frame.values.get("subfeed"), frame.values.get("subfeed_val")
            if key and data:
                placeholder = scene.name_of(key.identity) or str(key.literal or "feed_dict")
                return Feed(frame, placeholder, scene.name_of(data.identity) or f"feed_dict[{placeholder}]", data)
    return None
