"""Send the request on standard input through SAP's SDK, and print the predictions that it reads."""

import json
import sys

from gen_ai_hub.proxy.native.sap import RPTClient

reply = RPTClient().predict(json.load(sys.stdin), model_name=sys.argv[1])
print(json.dumps(reply.model_dump()["predictions"]))
