.PHONY: manifests generate
manifests:
	bin/controller-gen crd rbac:roleName=snowfence-operator paths=./api/... paths=./controllers/... output:crd:artifacts:config=config/crd/bases
generate:
	bin/controller-gen object paths=./api/...
