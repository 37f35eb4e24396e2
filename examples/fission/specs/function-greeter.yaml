apiVersion: fission.io/v1
kind: Function
metadata:
  creationTimestamp: null
  name: greeter
spec:
  InvokeStrategy:
    ExecutionStrategy:
      ExecutorType: poolmgr
    StrategyType: execution
  environment:
    name: python
    namespace: ""
  functionTimeout: 10
  package:
    packageref:
      name: greeter
      namespace: ""
