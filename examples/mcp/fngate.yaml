# An MCP server for each client, which lasts as long as the client uses it.

leases:
  ttl: 10m    # The longest pause between two calls.
  renew: use  # A stock client knows nothing of leases, so its calls renew.
  inUrl: true # And it takes only a URL.

functions:
  notes:
    scope: lease
    run: [python3, server.py]

routes:
  /mcp: notes
