// This is no Go module. The file keeps the go command out of node_modules, where a package ships Go code.
module timerd-node
