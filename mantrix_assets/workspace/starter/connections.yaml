# yaml-language-server: $schema=.schemas/connections.json
# `mantrix connection add NAME TYPE` adds to this file. A secret is either encrypted or named, as in
#   app: {type: postgres, url: {env: APP_URL}}
