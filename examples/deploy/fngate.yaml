# Two apps behind a load balancer. `./deploy` replaces one without failing a request.

trustedProxies: [127.0.0.1] # The balancer, whose X-Forwarded-* fields are believed.
clientIdle: 16m             # Above the balancer's limit, so that it closes an idle connection first.

x-app: &app
  min: 1           # Always runs, so the old release is still there if the new one is broken.
  ready: /health
  upstreamIdle: 4s # Below the 5 s after which uvicorn and Node close one.

functions:
  api:
    <<: *app
    run: exec uvicorn --app-dir "$RELEASE" --root-path /api --port "$PORT" main:app
    envFile: api.env # Names the folder of the release. It is read at each start.
  web:
    <<: *app
    run: exec node "$RELEASE/server.js"
    envFile: web.env

routes:
  /api/*: {to: api, strip: true}
  /*: web
