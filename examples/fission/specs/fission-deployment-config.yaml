apiVersion: fission.io/v1
kind: DeploymentConfig
name: greeter
uid: 5d0c7f0e-3b1a-4c55-9a57-0c6f6f1d2b84
