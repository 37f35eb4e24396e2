"""`check_schema.py SCHEMA CONFIG...` prints where each config breaks the schema."""

import json
import sys
from pathlib import Path

import yaml
from jsonschema.validators import validator_for

schema = json.loads(Path(sys.argv[1]).read_text())
validator_for(schema).check_schema(schema)
for config in map(Path, sys.argv[2:]):
    for error in validator_for(schema)(schema).iter_errors(yaml.safe_load(config.read_text())):
        print(f"{config}: {error.json_path}")
