# PYTHONPATH=examples/plugins sos-exec run commands.txt -q auto -c examples/plugins/config.yaml
#
# After `pip install ./examples/plugins`, `type: workstation` and `dispatcher: by-size` do the same.
systems:
  desk: {type: "lab_plugins:Workstation", host: node2}
dispatcher: lab_plugins:BySize
dispatch:
  DEFAULT: {system: desk}
