// Reads a JSON list of PEM requests as the API server and the signer do, and prints what each asks for.
package main

import (
	"crypto/x509"
	"encoding/hex"
	"encoding/json"
	"encoding/pem"
	"log"
	"os"
)

type reading struct {
	CommonName    string   `json:"commonName"`
	Organizations []string `json:"organizations"`
	SubjectFields int      `json:"subjectFields"`
	DNSNames      []string `json:"dnsNames"`
	Addresses     []string `json:"addresses"`
	OtherNames    int      `json:"otherNames"`
}

func read(text string) *reading {
	block, _ := pem.Decode([]byte(text))
	if block == nil || block.Type != "CERTIFICATE REQUEST" {
		return nil
	}
	request, err := x509.ParseCertificateRequest(block.Bytes)
	if err != nil || request.CheckSignature() != nil {
		return nil
	}
	addresses := []string{}
	for _, address := range request.IPAddresses {
		addresses = append(addresses, hex.EncodeToString(address))
	}
	return &reading{
		CommonName:    request.Subject.CommonName,
		Organizations: request.Subject.Organization,
		SubjectFields: len(request.Subject.Names),
		DNSNames:      append([]string{}, request.DNSNames...),
		Addresses:     addresses,
		OtherNames:    len(request.EmailAddresses) + len(request.URIs),
	}
}

func main() {
	var requests []string
	if err := json.NewDecoder(os.Stdin).Decode(&requests); err != nil {
		log.Fatal(err)
	}
	readings := make([]*reading, len(requests))
	for index, request := range requests {
		readings[index] = read(request)
	}
	if err := json.NewEncoder(os.Stdout).Encode(readings); err != nil {
		log.Fatal(err)
	}
}
