# FOLDER: removes Multus' configuration when the pod ends. Left behind, it would fail every new pod on the node. The
# daemon removes it too, but only if it is running then.
trap 'rm -f "$1/00-multus.conf"; exit 0' TERM
while :; do
  sleep 86400 &
  wait
done
