# FROM TO PREFIX PLUGIN...: installs each plugin as PREFIX and its name. A rename puts it in place, so the node never
# runs half a file. The plain name becomes a link to it, unless the node has such a plugin of its own.
from=$1 to=$2 prefix=$3
shift 3
for plugin in "$@"; do
  new="$to/.$prefix$plugin.new"
  rm -f "$new"
  cp "$from/$plugin" "$new"
  chmod 755 "$new"
  sync "$new"
  mv -f "$new" "$to/$prefix$plugin"
  # A link may lead to a place that only the node can see.
  if [ ! -e "$to/$plugin" ] && [ ! -L "$to/$plugin" ]; then
    ln -s "$prefix$plugin" "$to/$plugin"
  fi
  echo "installed $prefix$plugin"
done
