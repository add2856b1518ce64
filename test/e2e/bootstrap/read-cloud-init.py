"""Prints the files and commands that cloud-init would take from userdata. Uses it as a library only."""

import json
import os
import sys
from pathlib import Path

from cloudinit import handlers, helpers, user_data, util
from cloudinit.config import cc_write_files, schema
from cloudinit.handlers.cloud_config import CloudConfigPartHandler
from cloudinit.handlers.jinja_template import JinjaTemplatePartHandler

folder = sys.argv[1]
request = json.load(sys.stdin)
paths = helpers.Paths({"cloud_dir": folder, "run_dir": folder})
for name in ("instance-data.json", "instance-data-sensitive.json"):
    Path(folder, name).write_text(json.dumps(request["instanceData"]))

merged = os.path.join(folder, "cloud-config.txt")
cloud_config = CloudConfigPartHandler(paths)
cloud_config.cloud_fn = merged
registry = helpers.ContentHandlers()
registry.register(cloud_config)
registry.register(JinjaTemplatePartHandler(paths, sub_handlers=[cloud_config]))

message = user_data.UserDataProcessor(paths).process(request["userData"].encode())
state = {"handlers": registry, "handlerdir": folder, "data": None, "frequency": "always", "handlercount": 0}
handlers.call_begin(cloud_config, None, "always")
handlers.walk(message, handlers.walker_callback, data={**state, "excluded": []})
handlers.call_end(cloud_config, None, "always")

config = util.read_conf(merged)
schema.validate_cloudconfig_schema(config, schema.get_schema(), strict=True)

files = {}
for entry in config["write_files"]:
    decoding = cc_write_files.canonicalize_extraction(entry.get("encoding"))
    content = util.decode_binary(cc_write_files.extract_contents(entry["content"], decoding))
    files[entry["path"]] = {"content": content, "mode": cc_write_files.decode_perms(entry.get("permissions"), 0o644)}
json.dump({"files": files, "commands": config.get("runcmd")}, sys.stdout)
