# fngate serve examples/hello
# curl 127.0.0.1:8888/hello/world

functions:
  hello:
    run: python3 hello.py # Starts on the first request, and listens on $PORT.
    idle: 10s             # Stops this long after the last one.

routes:
  GET /hello/{name}: hello
