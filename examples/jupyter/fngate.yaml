# A private Jupyter kernel gateway for each lease.

leases:
  ttl: 1m
  inUrl: true       # A browser cannot add a header to a WebSocket.
  params: [project] # Kernels see it as $FNGATE_PARAM_PROJECT.

functions:
  kernels:
    scope: lease
    # Kernels work in the lease's folder, and all that Jupyter writes goes there too.
    run: >-
      cd "$FNGATE_SCRATCH" &&
      HOME=$PWD exec jupyter-kernelgateway --port="$PORT" --port_retries=0
    inheritEnv: false # The default under a lease: only PATH, HOME and LANG pass.
    ready: /api
    max: 20
  page:
    run: [python3, -m, http.server, --bind, 127.0.0.1, --directory, page, $PORT]

routes:
  /api/*: kernels
  GET /: page
