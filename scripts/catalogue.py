#!/usr/bin/env python3
"""Rebuild the embedded model catalogue from the data in the npm package @earendil-works/pi-ai.

usage: scripts/catalogue.py node_modules/@earendil-works/pi-ai > crates/models/data/models.json
"""

import json
import re
import sys
from pathlib import Path
from typing import Any

Json = dict[str, Any]

# Our name for each provider, and the file that describes its models.
SOURCES = {"anthropic": "anthropic", "openai": "openai", "gemini": "google", "deepseek": "deepseek"}
NOT_FOR_CODING = re.compile("deep-research|robotics|healthcare|daybreak|cyber|gemma|chat-latest")


def prices(cost: Json) -> Json:
    result = {key: cost[key] for key in ("input", "output", "cacheRead", "cacheWrite") if cost.get(key)}
    for tier in cost.get("tiers", [])[:1]:
        factors = {key: round(tier[key] / cost[key], 4) for key in ("input", "output")}
        result["step"] = {"above": tier["inputTokensAbove"], **factors}
    return result


def reasoning(model: Json) -> Json:
    if not model["reasoning"]:
        return {"thinking": "none"}
    if model["provider"] == "anthropic" and not model.get("compat", {}).get("forceAdaptiveThinking"):
        return {"thinking": "budget"}
    # A level that the map leaves out is supported, except for the top two.
    levels = {"off": True, "low": True, "medium": True, "high": True} | model.get("thinkingLevelMap", {})
    efforts = [effort for effort in ("low", "medium", "high", "xhigh", "max") if levels.get(effort)]
    return {"thinking": "optional" if levels["off"] else "always", "efforts": efforts}


def spec(model: Json) -> Json:
    images = model.get("inputLimits", {}).get("images", {}).get("maxPerRequest", 100)
    return {
        "contextWindow": model["contextWindow"],
        "maxOutputTokens": model["maxTokens"],
        "maxImages": images if "image" in model["input"] else 0,
        **reasoning(model),
        **({"prices": prices(model["cost"])} if model["cost"]["input"] else {}),
    }


def main(package: Path) -> None:
    lines = []
    for provider, source in SOURCES.items():
        for models in json.loads((package / f"dist/providers/data/{source}.json").read_text()).values():
            for model in models.values():
                if model["type"] == "chat" and not NOT_FOR_CODING.search(model["id"]):
                    lines.append(f'"{provider}/{model["id"]}":{json.dumps(spec(model), separators=(",", ":"))}')
    print("{", ",\n".join(lines), "}", sep="\n")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        raise SystemExit(__doc__)
    main(Path(sys.argv[1]))
