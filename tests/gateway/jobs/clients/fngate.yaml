functions:
  uvicorn:
    run: [uvicorn, --port, $PORT, "asgi:app"]
  gunicorn:
    run: HOME=$PWD exec gunicorn --bind "127.0.0.1:$PORT" wsgi:app
  node:
    run: [node, server.js]

routes:
  /uvicorn/*: {to: uvicorn, strip: true}
  /gunicorn/*: {to: gunicorn, strip: true}
  /node/*: {to: node, strip: true}
