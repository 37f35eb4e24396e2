apiVersion: fission.io/v1
kind: HTTPTrigger
metadata:
  creationTimestamp: null
  name: hello
spec:
  createingress: false
  functionref:
    functionweights: null
    name: greeter
    type: name
  host: ""
  method: ""
  methods:
  - GET
  prefix: ""
  relativeurl: /hello/{name}
