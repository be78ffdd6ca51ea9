# OpenStack Placement with a database and a Keystone that you already run. It needs options.placementApi.enabled, and the
# three Secrets that docs/placement-api.md shows.
apiVersion: placement.openstack.org/v1beta1
kind: PlacementAPI
metadata:
  name: placement
spec:
  secret: placement-secret
  databaseSecret: placement-database
  keystoneSecret: keystone-admin
