# fngate serve examples/fission/specs
# curl 127.0.0.1:8888/hello/Ada
#
# The routes are the HTTP triggers in specs/. This file says what runs their functions here.

functions:
  greeter:
    run: python3 greeter.py
