# FOLDER: fails if the node has a Multus that was set up some other way, whose configuration ours would overwrite.
for file in "$1"/*multus*.conf "$1"/*multus*.conflist; do
  if [ -f "$file" ] && ! grep -q multus-shim "$file"; then
    echo "this node already has another Multus (${file##*/}); remove that one, or multus from the config"
    exit 1
  fi
done
