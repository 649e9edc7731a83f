// Package peerv1 is what the nodes of a cluster say to each other. It is not for clients.
package peerv1
