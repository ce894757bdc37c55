# Does one operation on a file, as a confined command. Its arguments are the operation, an absolute path, and the rest.
# It keeps to what the shells and tools of GNU, BSD and BusyBox all have, since a container's image may hold any of them.
operation=$1 file=$2

# Opening a FIFO would wait, and a device may never end.
only_regular() {
    if [ -d "$file" ]; then exit 64; fi
    if [ -e "$file" ] && [ ! -f "$file" ]; then exit 65; fi
}

# `head` comes first for its words: each shell has its own for a file that it can't open. Some `wc` pad their number,
# so it is never quoted.
measure() {
    head -c 1 "$file" >/dev/null && size=$(wc -c <"$file") || exit
}

case $operation in
read)
    unit=$3 first=$4 most=$5 largest=$6
    only_regular
    measure
    echo $size
    if [ -n "$largest" ] && [ $size -gt "$largest" ]; then exit 0; fi
    # `tail` fails to seek that far.
    if [ "$first" -gt $size ]; then exit 0; fi
    tail "$unit" "+$first" "$file" | head -c "$most"
    ;;
list)
    left=$3
    if [ -e "$file" ] && [ ! -d "$file" ]; then exit 66; fi
    # A pattern would only match nothing in a folder that can't be read.
    ls -d "$file/." >/dev/null && cd -P "$file" && true <. || exit
    for name in .* *; do
        case $name in
        . | ..) continue ;;
        '*' | '.*') [ -e "./$name" ] || [ -L "./$name" ] || continue ;;
        esac
        if [ -d "./$name" ]; then kind=d; elif [ -f "./$name" ]; then kind=f; else kind=o; fi
        if [ -L "./$name" ]; then link=l; else link=-; fi
        printf '%s%s%s\000' $kind $link "$name"
        left=$((left - 1))
        if [ $left = 0 ]; then break; fi
    done
    ;;
edit | write)
    folder=$3 most=$4 is_guarded=$5 stage=${TMPDIR:-/tmp}/$6
    read -r _ || exit
    only_regular
    trap 'rm -f "$stage.old" "$stage.new"' EXIT
    if [ $operation = edit ] || [ -e "$file" ]; then
        head -c "$most" "$file" >"$stage.old" || exit
        echo $(wc -c <"$stage.old") && cat "$stage.old" || exit
    else
        echo new
    fi
    # The file is touched only once all of its content has come.
    read -r length || exit 0
    cat >"$stage.new" && [ $(wc -c <"$stage.new") = "$length" ] || exit
    [ -d "$folder" ] || mkdir -p "$folder" || exit
    if [ -n "$is_guarded" ]; then
        # Its content is judged when it is closed, and a shell would not hear of a refusal.
        cp "$stage.new" "$file"
    else
        { cat "$stage.new" || { [ $operation = edit ] && cat "$stage.old" >"$file"; false; }; } >"$file"
    fi
    ;;
esac
