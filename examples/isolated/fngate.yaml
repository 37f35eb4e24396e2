# The same server four times: two on TCP, and two that have no network but their own.

x-open: &open
  run: [python3, reach.py]

x-sealed: &sealed
  socket: unix
  run: >-
    exec bwrap --unshare-all --cap-drop ALL --proc /proc --dev /dev --tmpfs /tmp
    --ro-bind /usr /usr --symlink usr/lib /lib --symlink usr/lib64 /lib64
    --ro-bind reach.py /app/reach.py
    --bind "${FNGATE_SOCKET%/*}" "${FNGATE_SOCKET%/*}"
    /usr/bin/python3 /app/reach.py
  inheritEnv: false

functions:
  open-1: *open
  open-2: *open
  sealed-1: *sealed
  sealed-2: *sealed

routes:
  GET /open-1: open-1
  GET /open-2: open-2
  GET /sealed-1: sealed-1
  GET /sealed-2: sealed-2
