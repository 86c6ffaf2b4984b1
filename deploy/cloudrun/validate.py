"""Checks Cloud Run files against the API description in Google's Python client.

Run by deploy/check: validate.py FILE...
"""

import json
import re
import sys
from importlib.metadata import distribution

import jsonschema
import yaml

DISCOVERY = "googleapiclient/discovery_cache/documents/run.v1.json"


def strict(node):
    """Turns one object of a discovery document into JSON Schema that refuses unknown fields."""
    if isinstance(node.get("$ref"), str):
        node["$ref"] = "#/schemas/" + node["$ref"]
    if node.get("type") == "object":
        node.setdefault("additionalProperties", False)
    if node.get("type") == "any":
        del node["type"]
    return node


text = distribution("google-api-python-client").locate_file(DISCOVERY).read_text()
schemas = json.loads(text, object_hook=strict)["schemas"]
# The annotations that Cloud Run accepts are listed only in this field's description.
annotations = schemas["ObjectMeta"]["properties"]["annotations"]
annotations["propertyNames"] = {"enum": re.findall(r"`([^`]+)`", annotations["description"])}

failed = False
for path in sys.argv[1:]:
    with open(path) as file:
        resource = yaml.safe_load(file)
    schema = {"schemas": schemas, "$ref": "#/schemas/" + resource["kind"]}
    for error in jsonschema.Draft202012Validator(schema).iter_errors(resource):
        print(f"{path}: {error.json_path}: {error.message}")
        failed = True
sys.exit(failed)
