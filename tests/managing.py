"""A catalog of small models on the stand-in for the Hub, for the server's and the page's tests."""

import json
from collections.abc import Callable
from pathlib import Path

from harness import Zinc
from mock_hub import Hub


def stock(zinc: Zinc, hub: Hub, model: Path) -> Callable[..., Path]:
    """Adds one, two and huge to the catalog. Returns a function that installs one by hand."""
    data = model.read_bytes()
    models = []
    for name, memory in (("one", 1 << 20), ("two", 1 << 20), ("huge", 1 << 50)):
        hub.repos[f"acme/{name}"] = {f"{name}-Q8_0.gguf": data}
        sizes = {"size_bytes": len(data), "required_vram_bytes": memory}
        names = {"id": name, "display_name": f"Acme {name}", "repository": f"acme/{name}"}
        models.append(names | sizes | {"rank": 1000 if name == "one" else 0})
    config = Path(zinc.env["XDG_CONFIG_HOME"]) / "zinc"
    config.mkdir(parents=True)
    (config / "catalog.json").write_text(json.dumps({"format_version": 1, "models": models}))

    def install(name: str, content: bytes = data) -> Path:
        path = Path(zinc.env["XDG_CACHE_HOME"]) / "zinc/models/models" / name / "model.gguf"
        path.parent.mkdir(parents=True)
        path.write_bytes(content)
        return path

    return install
