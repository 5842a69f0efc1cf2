// Package grpcecho is a one-method gRPC service, described by hand to need no generated code.
package grpcecho

import (
	"context"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/types/known/wrapperspb"
)

// Service returns the bytes that it is sent.
var Service = grpc.ServiceDesc{
	ServiceName: "Echo",
	Methods: []grpc.MethodDesc{{
		MethodName: "Echo",
		Handler: func(_ any, _ context.Context, decode func(any) error, _ grpc.UnaryServerInterceptor) (any, error) {
			message := new(wrapperspb.BytesValue)
			return message, decode(message)
		},
	}},
}

// Call sends p to the Service and returns its reply.
func Call(conn *grpc.ClientConn, p []byte) ([]byte, error) {
	var reply wrapperspb.BytesValue
	err := conn.Invoke(context.Background(), "/Echo/Echo", wrapperspb.Bytes(p), &reply)
	return reply.GetValue(), err
}
