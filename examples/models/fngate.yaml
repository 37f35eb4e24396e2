# Two models that do not fit on one GPU together.

x-model: &model
  group: gpu       # One runs at a time.
  ready: /health   # llama-server answers 503 until the model is loaded.
  startTimeout: 5m # Loading may take this long.
  timeout: 10m     # A request may wait this long for a reply, or for the other model's to end.
  stopGrace: 30s
  idle: 30m

functions:
  chat:
    <<: *model
    run: [llama-server, --model, chat.gguf, --port, $PORT]
  code:
    <<: *model
    run: [llama-server, --model, code.gguf, --port, $PORT]

routes:
  /chat/*: {to: chat, strip: true}
  /code/*: {to: code, strip: true}
