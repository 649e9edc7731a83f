package service

import (
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
)

func (s *Server) peerCredentials() credentials.TransportCredentials { return insecure.NewCredentials() }
