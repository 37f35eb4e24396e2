# Skip this file if your Pat controller brings its own definition.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: pats.patservice.cap.io
spec:
  group: patservice.cap.io
  scope: Namespaced
  names: {kind: Pat, listKind: PatList, singular: pat, plural: pats}
  versions:
    - name: v1
      served: true
      storage: true
      subresources:
        status: {}
      additionalPrinterColumns:
        - {name: Subnet, type: string, jsonPath: .spec.vpc.subnet_id}
        - {name: Required, type: integer, jsonPath: .spec.require_count}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          description: Pods that give functions a way into one subnet of a tenant's VPC.
          type: object
          properties:
            spec:
              type: object
              # The controller may know more fields than the manager does.
              x-kubernetes-preserve-unknown-fields: true
              properties:
                keep_alive_timeout: {type: integer}
                require_count: {type: integer, minimum: 0, description: How many pods should run.}
                delegate_role: {type: string}
                environment_id: {type: string}
                vpc:
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                  properties:
                    domain_id: {type: string}
                    project_id: {type: string}
                    vpc_id: {type: string}
                    subnet_id: {type: string}
                    tenant_cidr: {type: string}
                    host_vm_cidr: {type: string}
                    gateway: {type: string}
                    security_groups: {type: array, items: {type: string}}
                    ipv6_enable: {type: boolean}
            status:
              type: object
              x-kubernetes-preserve-unknown-fields: true
              properties:
                pat_pods:
                  type: array
                  items:
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                    properties:
                      pat_pod_name: {type: string}
                      status: {type: string, description: Only Active pods are handed out.}
                      pat_container_ip: {type: string}
                      pat_vm_ip: {type: string}
                      pat_port_ip: {type: string}
                      pat_mac_addr: {type: string}
                      pat_gateway: {type: string}
                      tenant_cidr: {type: string}
                      sub_meta_digest: {type: string}
                      nat_exclude_subnets: {type: array, items: {type: string}}
                      last_update_time: {type: string, format: date-time}
