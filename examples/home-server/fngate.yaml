# Two apps in containers, one host name each. They run only while someone uses them.

x-container: &container
  idle: 15m
  startTimeout: 10m # The first start pulls the image.
  stopGrace: 15s    # Longer than the 10 s that `docker stop` waits.

functions:
  git:
    <<: *container
    run: exec docker run --rm --name git -v git:/data -p 127.0.0.1:8081:3000 gitea/gitea
    stop: docker stop git # The container is the engine's child, so no signal of ours reaches it.
    port: 8081
    ready: /api/healthz   # The engine accepts connections before the app does.
  vault:
    <<: *container
    run: exec docker run --rm --name vault -v vault:/data -p 127.0.0.1:8082:80 vaultwarden/server
    stop: docker stop vault
    port: 8082
    ready: /alive

routes:
  git.localhost/*: git
  vault.localhost/*: vault
  # An uptime monitor neither wakes an app nor keeps it awake.
  GET git.localhost/api/healthz: {to: git, probe: true}
  GET vault.localhost/alive: {to: vault, probe: true}
